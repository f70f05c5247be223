// The manual, parsed: its pages, their code blocks, and the commands in those.

import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { marked, type Token, type Tokens } from "marked";
import { ROOT } from "../../scripts/commands.ts";

export const PAGES = [
  "README.md",
  "CHANGELOG.md",
  ...readdirSync(join(ROOT, "docs"))
    .filter((name) => name.endsWith(".md"))
    .map((name) => `docs/${name}`),
];

/** The API reference's blocks are declarations, which the compiler wrote. */
export const WRITTEN_PAGES = PAGES.filter((page) => page !== "docs/api.md");

/** All tokens of a page, at any depth. */
export function tokensOf(page: string): Token[] {
  const tokens: Token[] = [];
  marked.walkTokens(marked.lexer(readFileSync(join(ROOT, page), "utf8")), (token) => void tokens.push(token));
  return tokens;
}

export interface Snippet {
  language: string;
  /** The file that it is the content of. */
  title?: string;
  text: string;
}

/** A page's code blocks in order, with each command of a shell block by itself, and without its comment. */
export function snippetsOf(page: string): Snippet[] {
  const blocks = tokensOf(page).filter((token): token is Tokens.Code => token.type === "code");
  return blocks.flatMap(({ lang = "", text }) => {
    const [, language, title] = /^(\S*)(?: title="(.+)")?/.exec(lang) ?? [];
    if (language !== "sh") return [{ language, title, text }];
    const lines = text.replace(/\s*\\\n\s*/g, " ").split("\n");
    return lines.map((line) => ({ language, text: line.replace(/(^|\s+)#.*/, "") })).filter(({ text }) => text);
  });
}

export const isForBrowser = ({ text }: Snippet): boolean => text.includes('from "shadergrad/browser"');
