// Emitting events, as `event.rs` describes them. The files of this folder are joined into one script.

/** @typedef {(bytes: Uint8Array) => void} Send It must be done with `bytes` when it returns. */

/** An event's length as a `u32`, and its data's as a `u64`. */
const RECORD_HEAD_BYTES = 12;

class Stream {
  /** @param {Send} send */
  constructor(send) {
    this.send = send;
    this.encoder = new TextEncoder();
    this.lastId = 0;
  }

  newId() {
    return ++this.lastId;
  }

  /**
   * @param {object} event
   * @param {Uint8Array[]} data
   */
  emit(event, data = []) {
    const json = this.encoder.encode(JSON.stringify(event));
    const head = new Uint8Array(RECORD_HEAD_BYTES + json.length);
    const lengths = new DataView(head.buffer);
    const dataBytes = data.reduce((bytes, piece) => bytes + piece.length, 0);
    lengths.setUint32(0, json.length, true);
    lengths.setBigUint64(Uint32Array.BYTES_PER_ELEMENT, BigInt(dataBytes), true);
    head.set(json, RECORD_HEAD_BYTES);
    this.send(head);
    for (const piece of data) this.send(piece);
  }
}

/**
 * Replaces a method of `prototype` with `wrapper`, which gets the original first. Gives the original.
 * @template {object} T
 * @template {keyof T} K
 * @param {T} prototype
 * @param {K} name
 * @param {(original: Function, self: T, args: any[]) => unknown} wrapper
 */
function wrap(prototype, name, wrapper) {
  const original = prototype[name];
  if (typeof original !== "function") return original;
  /** @this {T} @param {any[]} args */
  function value(...args) {
    return wrapper(/** @type {Function} */ (original), this, args);
  }
  Object.defineProperty(prototype, name, { value });
  return original;
}

/**
 * Has `observer` see each call of a method that returns, with its result.
 * @template {object} T
 * @param {T} prototype
 * @param {keyof T} name
 * @param {(self: T, args: any[], result: any) => void} observer
 */
function observe(prototype, name, observer) {
  wrap(prototype, name, (original, self, args) => {
    const result = original.apply(self, args);
    observer(self, args, result);
    return result;
  });
}
