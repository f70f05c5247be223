// The code that a lesson's cells start with.

import { createContext } from "svelte";

const FILES = import.meta.glob<string>("../content/*/*.{js,wgsl}", { eager: true, query: "?raw", import: "default" });

/** Gives the folder of the lesson that is open. */
export const [getFolder, setFolder] = createContext<() => string>();

export function cellOf(folder: string, name: string): { language: "js" | "wgsl"; code: string } {
  const language = `../content/${folder}/${name}.wgsl` in FILES ? "wgsl" : "js";
  return { language, code: FILES[`../content/${folder}/${name}.${language}`].trimEnd() };
}
