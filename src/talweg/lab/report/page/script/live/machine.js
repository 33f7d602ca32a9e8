// The WebAssembly modules that lab/live has linked, and a memory in which they work together.

import { bytesOf, data } from "base/data.js";

const PAGE = 65536;

function inflated(base64) {
  const stream = new Blob([bytesOf(base64)]).stream();
  return new Response(stream.pipeThrough(new DecompressionStream("deflate"))).arrayBuffer();
}

/**
 * The modules in their memory. All addresses are in bytes.
 *
 * A browser has room for only about a hundred memories, so all runs share this one. They take
 * turns in the same records, as processes do in a processor's registers.
 */
export class Machine {
  /** The one function of each module, which takes and returns BigInts. */
  entries = {};
  context = null;

  /** Return a machine, or throw if the browser cannot run the modules. */
  static async load() {
    const { base, stackTop, modules, imported, image } = data.live;
    const memory = new WebAssembly.Memory({ initial: Math.ceil(stackTop / PAGE) });
    const machine = Object.assign(new Machine(), { memory, free: stackTop });
    const env = {
      __linear_memory: memory,
      __stack_pointer: new WebAssembly.Global({ value: "i32", mutable: true }, stackTop),
      __indirect_function_table: new WebAssembly.Table({ initial: 1, element: "anyfunc" }),
    };
    const compile = async (name) => [
      name,
      await WebAssembly.compile(await inflated(modules[name])),
    ];
    // In this order, each leaves the constants of those before it alone.
    const names = new Set(["program", "verdict", ...Object.keys(modules)]);
    for (const [name, module] of await Promise.all([...names].map(compile))) {
      const { exports } = new WebAssembly.Instance(module, { env });
      [machine.entries[name]] = Object.values(exports);
      env[imported] ??= machine.entries.program;
    }
    new Uint8Array(memory.buffer).set(new Uint8Array(await inflated(image)), base);
    machine.unused = machine.records().map((record) => record.slice());
    return machine;
  }

  records() {
    return data.live.records.map((span) => new Uint8Array(this.memory.buffer, ...span));
  }

  /** Return the records of a run that has not been set up, for `switchTo`. */
  newContext() {
    return this.unused.map((record) => record.slice());
  }

  switchTo(context) {
    if (context === this.context) return;
    this.records().forEach((record, i) => {
      this.context?.[i].set(record);
      record.set(context[i]);
    });
    this.context = context;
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
