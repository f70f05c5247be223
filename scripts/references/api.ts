// The API reference, from the declarations in dist/. Those are what a user's editor sees: the build has left out
// whatever is marked as internal.

import { join } from "node:path";
import ts from "typescript";
import { RUN_SCHEMA } from "../../src/runs/index.ts";
import { ROOT } from "../commands.ts";

const ENTRY_POINTS = {
  shadergrad: "dist/src/index.d.ts",
  "shadergrad/models": "dist/src/browser/models.d.ts",
  "shadergrad/node": "dist/server-runner/index.d.ts",
  "shadergrad/browser": "dist/src/browser/index.d.ts",
};
const FORMAT = ts.TypeFormatFlags.NoTruncation | ts.TypeFormatFlags.UseAliasDefinedOutsideCurrentScope;
const TYPES = ts.SymbolFlags.Class | ts.SymbolFlags.Interface | ts.SymbolFlags.TypeAlias;

const isOurs = (node: ts.Node): boolean => node.getSourceFile().fileName.startsWith(slashed(join(ROOT, "dist")));
const slashed = (path: string): string => path.replaceAll("\\", "/");

/** The checker adds `undefined` to what is optional, and has no name for a parameter that is taken apart. */
const tidy = (text: string): string =>
  text.replace(/(\?: [^;]*?) \| undefined/g, "$1").replace(/\brest_\d+/g, "options");

class Declarations {
  readonly #program = ts.createProgram(
    Object.values(ENTRY_POINTS).map((path) => join(ROOT, path)),
    { strict: true, module: ts.ModuleKind.NodeNext, target: ts.ScriptTarget.ES2023, types: ["@webgpu/types"] },
  );
  readonly #checker = this.#program.getTypeChecker();

  /** By name, with the members of a namespace such as `nn` in its place. */
  exportsOf(path: string): [string, ts.Symbol][] {
    const file = this.#program.getSourceFile(join(ROOT, path));
    if (!file) throw new Error(`${path} is missing. Run npm run build.`);
    return this.#exports(this.#checker.getSymbolAtLocation(file)).sort(([a], [b]) => a.localeCompare(b, "en"));
  }

  /** Every type that one of the package's files exports to another. */
  types(): Map<string, ts.Symbol> {
    const files = this.#program.getSourceFiles().filter(isOurs);
    const all = files.flatMap((file) => this.#exports(this.#checker.getSymbolAtLocation(file)));
    return new Map(all.filter(([, symbol]) => symbol.flags & TYPES));
  }

  #exports(module: ts.Symbol | undefined, prefix = ""): [string, ts.Symbol][] {
    return (module ? this.#checker.getExportsOfModule(module) : []).flatMap((named) => {
      const symbol = named.flags & ts.SymbolFlags.Alias ? this.#checker.getAliasedSymbol(named) : named;
      if (symbol.flags & ts.SymbolFlags.ValueModule) return this.#exports(symbol, `${named.name}.`);
      return [[prefix + named.name, symbol] as [string, ts.Symbol]];
    });
  }

  /** As it is declared, except that a type which is computed from others is spelled out. */
  code(symbol: ts.Symbol): string {
    const declarations = symbol.declarations ?? [];
    const [first] = declarations;
    const type = this.#checker.getDeclaredTypeOfSymbol(symbol);
    const isMerged = declarations.length > 1 && symbol.flags & TYPES;
    const isComputed = ts.isTypeAliasDeclaration(first) && type.isIntersection();
    const text = (() => {
      if (isMerged || isComputed)
        return `${this.#comment(symbol)}interface ${symbol.name} {\n${this.#members(type)}\n}`;
      if (ts.isTypeAliasDeclaration(first) && first.type.getText().includes("typeof ")) {
        const spelled = this.#checker.typeToString(type, undefined, FORMAT | ts.TypeFormatFlags.InTypeAlias);
        return `${this.#comment(symbol)}type ${symbol.name} = ${tidy(spelled)};`;
      }
      return declarations.map((node) => node.getFullText().trim()).join("\n");
    })();
    return text.replace(/^export (declare (?!class))?/gm, "").replace(/^ *(#private;|private .*)\n/gm, "");
  }

  #members(type: ts.Type): string {
    const all = this.#checker.getPropertiesOfType(type);
    const takesFlags = Object.keys(RUN_SCHEMA.shape).every((key) => all.some(({ name }) => name === key));
    const isFlag = ({ declarations }: ts.Symbol): boolean =>
      declarations?.[0].getSourceFile().fileName.endsWith("/schema.d.ts") ?? false;
    const lines = all.filter((member) => !(takesFlags && isFlag(member))).map((member) => this.#member(member));
    return [...lines, ...(takesFlags ? ["// The other settings of docs/flags.md, in camelCase."] : [])].join("\n");
  }

  #member(member: ts.Symbol): string {
    const isOptional = member.flags & ts.SymbolFlags.Optional;
    const type = this.#checker.getTypeOfSymbol(member);
    const [signature] = type.getCallSignatures();
    const text = signature
      ? this.#checker.signatureToString(signature, undefined, FORMAT)
      : `${isOptional ? "?" : ""}: ${this.#checker.typeToString(type, undefined, FORMAT)}`;
    return `${this.#comment(member)}${tidy(member.name + text)};`;
  }

  #comment(symbol: ts.Symbol): string {
    const text = ts.displayPartsToString(symbol.getDocumentationComment(this.#checker));
    return text && `/** ${text.replaceAll("\n", " ")} */\n`;
  }
}

export function apiReference(): string[] {
  const declarations = new Declarations();
  const printed = new Map<ts.Symbol, { name: string; code: string }>();
  const print = (name: string, symbol: ts.Symbol): string => {
    const code = declarations.code(symbol);
    printed.set(symbol, { name, code });
    return code;
  };
  const block = (codes: string[]): string => `\`\`\`ts\n${codes.join("\n\n")}\n\`\`\``;

  const sections = Object.entries(ENTRY_POINTS).flatMap(([entry, path]) => {
    const all = declarations.exportsOf(path);
    const shared = all.filter(([, symbol]) => printed.has(symbol)).map(([name]) => `\`${name}\``);
    const own = all.filter(([, symbol]) => !printed.has(symbol));
    return [
      `## ${entry}`,
      ...(shared.length > 0 ? [`As above: ${shared.join(", ")}.`] : []),
      ...own.flatMap(([name, symbol]) => [`### ${name}`, block([print(name, symbol)])]),
    ];
  });

  // The loop also visits what it adds, so it follows these types to those that they name.
  const types = declarations.types();
  const unexported: string[] = [];
  for (const { code } of printed.values()) {
    for (const [name] of code.replace(/\/\*.*?\*\/|\/\/.*?$/gms, "").matchAll(/\b[A-Z]\w+/g)) {
      const isTypeParameter = new RegExp(`[<,]\\s*${name} (extends|=) `).test(code);
      const symbol = isTypeParameter ? undefined : types.get(name);
      if (symbol && ![...printed.keys()].some((other) => other.name === name)) unexported.push(print(name, symbol));
    }
  }
  return [
    "# API",
    "All that the package exports. [The library](library.md) and [Training in your own page](browser.md) show it in use.",
    ...sections,
    "## Other types",
    "The declarations above name these. They cannot be imported.",
    block(unexported),
  ];
}
