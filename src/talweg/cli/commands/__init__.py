"""The commands, one to a file. Each imports the rest of Talweg only when it runs."""
