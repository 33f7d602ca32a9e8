"""The methods and a traced function as WebAssembly, for a report that runs them.

`modules` links the code, and `session` holds the two kernels by which the page drives it. `records`
lays out the memory that all share, `kernels` describes each method, and `payload` gathers it all.
"""
