// The WebAssembly modules that lab/live has linked, and a memory in which they work together.

import { bytesOf, data } from "base/data.js";

const PAGE = 65536;
const modules = new Map();
let image = null;

function inflated(base64) {
  const stream = new Blob([bytesOf(base64)]).stream();
  return new Response(stream.pipeThrough(new DecompressionStream("deflate"))).arrayBuffer();
}

/** Compile all modules. It throws if the browser cannot run them. */
export async function loadModules() {
  image = new Uint8Array(await inflated(data.live.image));
  const compile = async ([name, code]) =>
    modules.set(name, await WebAssembly.compile(await inflated(code)));
  await Promise.all(Object.entries(data.live.modules).map(compile));
}

/** A memory with the records of one run, and the function's program. All addresses are in bytes. */
export class Machine {
  constructor() {
    const { base, stackTop } = data.live;
    this.memory = new WebAssembly.Memory({ initial: Math.ceil(stackTop / PAGE) });
    this.free = stackTop;
    this.imports = {
      __linear_memory: this.memory,
      __stack_pointer: new WebAssembly.Global({ value: "i32", mutable: true }, stackTop),
      __indirect_function_table: new WebAssembly.Table({ initial: 1, element: "anyfunc" }),
    };
    this.evaluate = this.imports[data.live.imported] = this.entryOf("program");
    new Uint8Array(this.memory.buffer).set(image, base);
  }

  /** Return the one function of a module, which takes and returns BigInts. */
  entryOf(name) {
    const { exports } = new WebAssembly.Instance(modules.get(name), { env: this.imports });
    return Object.values(exports)[0];
  }

  /** Return the address of so many new words. Earlier views of the memory are then void. */
  allocate(words) {
    const address = this.free;
    this.free += 8 * words;
    this.memory.grow(Math.ceil(this.free / PAGE) - this.memory.buffer.byteLength / PAGE);
    return address;
  }

  floats(address, length) {
    return new Float64Array(this.memory.buffer, address, length);
  }

  /** Return a field of a record, by a name such as "progress.nit". */
  get(name) {
    const [address, isFloat] = data.live.fields[name];
    const view = new DataView(this.memory.buffer);
    return isFloat ? view.getFloat64(address, true) : Number(view.getBigInt64(address, true));
  }

  set(fields) {
    const view = new DataView(this.memory.buffer);
    for (const [name, number] of Object.entries(fields)) {
      const [address, isFloat] = data.live.fields[name];
      if (isFloat) view.setFloat64(address, number, true);
      else view.setBigInt64(address, BigInt(number), true);
    }
  }
}
