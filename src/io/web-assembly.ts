import { InputError } from "../errors.ts";

const EMPTY_MODULE = Uint8Array.of(0, 0x61, 0x73, 0x6d, 1, 0, 0, 0);

/** A content security policy may forbid WebAssembly, and some of the decoders would then wait for ever. */
export function checkWebAssembly(name: string): void {
  try {
    new WebAssembly.Module(EMPTY_MODULE);
  } catch (cause) {
    throw new InputError(
      `${name} is decoded with WebAssembly, which is not allowed here. ` +
        "Add 'wasm-unsafe-eval' to script-src in the page's content security policy.",
      { cause },
    );
  }
}
