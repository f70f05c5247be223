// A template's source to its syntax tree. The lexer and the parser are those of @huggingface/jinja. Around them, this
// file adds Python's rules for whitespace, for tests with an argument, and for the precedence of two operators.

import { parse, tokenize } from "@huggingface/jinja";

type Token = ReturnType<typeof tokenize>[number];
type Name = { type: "Identifier"; value: string };
export type Call = { type: "CallExpression"; callee: Expression; args: Expression[] };
export type Binary = { type: "BinaryExpression"; operator: Token; left: Expression; right: Expression };

export type Expression =
  | Name
  | Call
  | Binary
  | { type: "StringLiteral" | "IntegerLiteral" | "FloatLiteral"; value: string | number }
  | { type: "ArrayLiteral" | "TupleLiteral"; value: Expression[] }
  | { type: "ObjectLiteral"; value: Map<Expression, Expression> }
  | { type: "MemberExpression"; object: Expression; property: Expression; computed: boolean }
  | { type: "SliceExpression"; start?: Expression; stop?: Expression; step?: Expression }
  | { type: "FilterExpression"; operand: Expression; filter: Name | Call }
  | { type: "UnaryExpression"; operator: Token; argument: Expression }
  | { type: "SelectExpression"; lhs: Expression; test: Expression }
  | { type: "Ternary"; condition: Expression; trueExpr: Expression; falseExpr: Expression }
  | { type: "KeywordArgumentExpression"; key: Name; value: Expression }
  | { type: "SpreadExpression" | "KeywordSpreadExpression"; argument: Expression };

export type Loop = { type: "For"; loopvar: Expression; iterable: Expression; body: Node[]; defaultBlock: Node[] };

export type Node =
  | Expression
  | Loop
  | { type: "Comment" | "Break" | "Continue" }
  | { type: "If"; test: Expression; body: Node[]; alternate: Node[] }
  | { type: "Set"; assignee: Expression; value: Expression | null; body: Node[] }
  | { type: "Macro"; name: Name; args: Expression[]; body: Node[] }
  | { type: "CallStatement"; call: Call; callerArgs: Expression[] | null; body: Node[] }
  | { type: "FilterStatement"; filter: Name | Call; body: Node[] };

const RAW_BLOCK = /\{%([-+]?)\s*raw\s*(?:-%\}\s*|%\})(.*?)\{%([-+]?)\s*endraw\s*([-+]?)%\}/gs;

/** The lexer knows no {% raw %}, so its text becomes a string, between tags that treat whitespace as its own do. */
function rawAsLiteral(_: string, before: string, text: string, end: string, after: string): string {
  const kept = end === "-" ? text.trimEnd() : end === "+" ? text : text.replace(/(?<=\n)[^\S\n]+$/, "");
  return `{%${before} if true %}{{ "${kept.replace(/["\\{]/g, (char) => `\\x${char.charCodeAt(0).toString(16)}`)}" }}{% endif ${after}%}`;
}

export function parseTemplate(source: string): Node[] {
  // transformers' {% generation %} only marks the text inside it.
  const plain = source
    .replace(/\r\n?/g, "\n")
    .replace(RAW_BLOCK, rawAsLiteral)
    .replace(
      /(\{%[-+]?\s*)(end)?generation(?=\s*[-+]?%\})/g,
      (_, open, end) => open + (end ? "endfilter" : "filter string"),
    );
  const tokens = testsAsFilters(trimBlocks(tokenize(plain)));
  const { body } = parse(tokens);
  const depths = new Map<Token, number>();
  let depth = 0;
  for (const token of tokens) {
    depth += Number(token.type === "OpenParen") - Number(token.type === "CloseParen");
    depths.set(token, depth);
  }
  regroup(body, depths);
  return body as Node[];
}

/** lstrip_blocks and trim_blocks: a {% tag %} takes the indent before it and the newline after it, unless it has a "+". */
function trimBlocks(tokens: Token[]): Token[] {
  const opens = (at: number): boolean => tokens[at]?.type === "OpenStatement";
  const closes = (at: number): boolean => tokens[at]?.type === "CloseStatement";
  const isPlus = (at: number): boolean => tokens[at]?.value === "+" && (opens(at - 1) || closes(at + 1));
  for (const [at, token] of tokens.entries()) {
    if (token.type !== "Text") continue;
    if (tokens[at + 1]?.type === "Comment" || (opens(at + 1) && !isPlus(at + 2))) {
      token.value = token.value.replace(at === 0 ? /(?<=^|\n)[^\S\n]+$/ : /(?<=\n)[^\S\n]+$/, "");
    }
    if (tokens[at - 1]?.type === "Comment" || (closes(at - 1) && !isPlus(at - 2))) {
      token.value = token.value.replace(/^\n/, "");
    }
  }
  return tokens.filter((_, at) => !isPlus(at));
}

/** The parser knows arguments only for filters. So `x is not sameas false` becomes x | "is not sameas"(false). */
function testsAsFilters(tokens: Token[]): Token[] {
  const isWord = (at: number, word: RegExp): boolean =>
    tokens[at]?.type === "Identifier" && word.test(tokens[at].value);
  const result: Token[] = [];
  const add = (type: Token["type"], value = ""): number => result.push({ type, value });
  for (let at = 0; at < tokens.length; at++) {
    if (!isWord(at, /^is$/)) {
      result.push(tokens[at]);
      continue;
    }
    const prefix = isWord(++at, /^not$/) && ++at ? "is not" : "is";
    add("Pipe");
    add("Identifier", `${prefix} ${tokens[at]?.value}`);
    if (!tokens[at + 1]?.type.endsWith("Literal") && !isWord(at + 1, /^(?!(and|or|if|else|is)$)/)) continue;
    add("OpenParen");
    result.push(tokens[++at]);
    while (tokens[at + 1]?.type === "Dot") result.push(tokens[++at], tokens[++at]);
    add("CloseParen");
  }
  return result;
}

/** `a + b ~ c` is a + (b ~ c), and `a < b < c` is a < b and b < c. `depths` tells where parentheses say otherwise. */
function regroup(tree: unknown, depths: Map<Token, number>): void {
  if (typeof tree !== "object" || tree === null) return;
  for (const child of tree instanceof Map ? [...tree].flat() : Object.values(tree)) regroup(child, depths);
  const node = tree as Expression;
  if (node.type !== "BinaryExpression" || node.left.type !== "BinaryExpression") return;
  const { left, operator } = node;
  if (depths.get(left.operator) !== depths.get(operator)) return;
  const right = { ...node, left: left.right };
  if (operator.value === "~" && /^[+-]$/.test(left.operator.value)) Object.assign(node, left, { right });
  else if (operator.type === "ComparisonBinaryOperator" && left.operator.type === operator.type) {
    Object.assign(node, { operator: { ...operator, value: "and" }, right });
  }
}
