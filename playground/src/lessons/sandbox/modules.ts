// Runs edited code as a real module. A worker has no import map, so each name that the code imports is replaced by the
// address of a small module that hands the library on. No line moves, so a stack trace still fits the editor.

import { lineOf } from "../../ui/error-line.ts";
import { Mistake } from "./check.ts";
import { adviceFor, demandNoSilentHabit } from "./habits.ts";

type Exports = Record<string, unknown>;

const HANDOVER = "lessonModules";
const IMPORT = /^(\s*(?:import\s*|(?:import|export)\s[^;"'`()=]*?\bfrom\s*))(["'])(.*?)\2/gm;

function addressOf(source: string): string {
  return URL.createObjectURL(new Blob([source], { type: "text/javascript" }));
}

export class Script {
  readonly #addresses = new Map<string, string>();
  #address: string | undefined;

  constructor(
    private readonly code: string,
    private readonly modules: Record<string, Exports>,
  ) {}

  async run(): Promise<Exports> {
    demandNoSilentHabit(this.code);
    Object.assign(globalThis, { [HANDOVER]: this.modules });
    for (const [name, exports] of Object.entries(this.modules)) {
      this.#addresses.set(name, addressOf(`export const { ${Object.keys(exports)} } = ${HANDOVER}["${name}"];`));
    }
    const linked = this.code.replace(IMPORT, (whole: string, start: string, _, name: string, at: number) => {
      if (this.#addresses.has(name)) return `${start}"${this.#addresses.get(name)}"`;
      const known = [...this.#addresses.keys()].map((other) => `"${other}"`).join(", ");
      const line = this.code.slice(0, at + whole.length).split("\n").length;
      throw new Mistake(`There is no module "${name}" here. There are ${known}.`, { line });
    });
    // Imports are hoisted, so this one may come last, where it moves nothing.
    this.#address = addressOf(`${linked}\n;import { console } from "${this.#addresses.get("lesson")}";`);
    return import(/* @vite-ignore */ this.#address);
  }

  /** What went wrong, and on which line of the code. */
  explain(error: unknown): Mistake {
    if (error instanceof Mistake) return error;
    let message = String(error).replace(/^(Input)?Error: /, "");
    for (const [name, address] of this.#addresses) message = message.replaceAll(address, name);
    const line = error instanceof Error ? lineOf(error, this.#address) : undefined;
    const advice = line && adviceFor(message, this.code.split("\n")[line - 1] ?? "");
    if (advice) return new Mistake(`${advice} (${message})`, { line });
    const last = this.code.trimEnd().split("\n").length;
    if (!line || line <= last) return new Mistake(message, line ? { line } : undefined);
    return new Mistake("SyntaxError: the code ends too soon. Is a bracket or a quote still open?", { line: last });
  }

  close(): void {
    for (const address of [...this.#addresses.values(), this.#address ?? ""]) URL.revokeObjectURL(address);
  }
}
