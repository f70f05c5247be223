// Prunes the declarations that tsc wrote to those that the package's entry points reach. The rest name members that
// were stripped as internal, and WebGPU's globals, so a user's compiler would report errors in them.

import { readdirSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import ts from "typescript";

export function pruneTypes(folder: string, entries: readonly string[]): void {
  const paths = readdirSync(folder, { recursive: true, encoding: "utf8" })
    .filter((name) => name.endsWith(".d.ts"))
    .map((name) => join(folder, name));
  const program = ts.createProgram(paths, { module: ts.ModuleKind.NodeNext, noLib: true, noResolve: true, types: [] });
  const reached = reach(
    program.getTypeChecker(),
    entries.map((path) => program.getSourceFile(path) as ts.SourceFile),
  );
  const files = new Set([...reached].map((node) => node.getSourceFile()));
  for (const file of program.getSourceFiles()) {
    if (!files.has(file)) rmSync(file.fileName);
    // Without the empty export, a declaration file exports even what it does not mark so.
    else writeFileSync(file.fileName, `${file.statements.map((node) => textOf(node, reached)).join("")}\nexport {};\n`);
  }
}

/** The statements, and the single names of imports and exports, that these modules' exports need. */
function reach(checker: ts.TypeChecker, entries: readonly ts.SourceFile[]): Set<ts.Node> {
  const reached = new Set<ts.Node>(entries);
  function need(symbol: ts.Symbol | undefined): void {
    for (let node of (symbol?.declarations ?? []) as ts.Node[]) {
      while (node.parent && !ts.isSourceFile(node.parent) && !ts.isImportOrExportSpecifier(node)) node = node.parent;
      reached.add(node);
    }
  }
  function visit(node: ts.Node): void {
    if (ts.isIdentifier(node)) need(checker.getSymbolAtLocation(node));
    ts.forEachChild(node, visit);
  }
  // A Set's iterator also visits what is added on the way.
  for (const node of reached) {
    if (ts.isSourceFile(node)) {
      checker.getExportsOfModule(checker.getSymbolAtLocation(node) as ts.Symbol).forEach(need);
      for (const statement of node.statements.filter(isWholesale)) reached.add(statement);
    } else if (ts.isImportOrExportSpecifier(node)) {
      need(checker.getImmediateAliasedSymbol(checker.getSymbolAtLocation(node.name) as ts.Symbol));
    } else if (ts.isExportDeclaration(node) && node.moduleSpecifier) {
      need(checker.getSymbolAtLocation(node.moduleSpecifier));
    } else visit(node);
  }
  return reached;
}

/** `export * from`, or an import for its side effects. */
function isWholesale(node: ts.Node): boolean {
  return (ts.isExportDeclaration(node) && !node.exportClause) || (ts.isImportDeclaration(node) && !node.importClause);
}

function textOf(statement: ts.Statement, reached: ReadonlySet<ts.Node>): string {
  if (reached.has(statement)) return statement.getFullText();
  const imported = ts.isImportDeclaration(statement) ? statement.importClause?.namedBindings : undefined;
  const list = ts.isExportDeclaration(statement) ? statement.exportClause : imported;
  const names = list && "elements" in list ? [...list.elements].filter((name) => reached.has(name)) : [];
  if (!list || names.length === 0) return "";
  return `\n${statement.getText().replace(list.getText(), `{ ${names.map((name) => name.getText()).join(", ")} }`)}`;
}
