// A lesson is a folder in content/, named by its place and its address, as in "06-attention". It holds:
//   Lesson.svelte  its title, summary and prose, with a <Cell name="x"> wherever code is to be edited and run,
//                  and a <PyTorch> beside each idea, which test/parity/lessons.test.ts runs;
//   x.js, x.wgsl   each cell's code. The cell "exercise" also has a "solution";
//   check.ts       a check for each cell that has one, under the cell's name. WGSL is run by its check.

import type { Component } from "svelte";
import { renumber } from "./page/renumber.ts";

interface Prose {
  readonly default: Component;
  readonly title: string;
  readonly summary: string;
}

const FILES = import.meta.glob<Prose>("./content/*/Lesson.svelte", { eager: true });

export const LESSONS = Object.keys(FILES)
  .sort()
  .map((path) => {
    const folder = path.split("/")[2];
    const { default: Body, title, summary } = FILES[path];
    return { folder, slug: folder.replace(/^\d+-/, ""), title, summary, Body };
  });

renumber(LESSONS);
