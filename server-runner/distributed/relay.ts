// Passes on what the ranks print, in whole lines so that they do not mix, and takes their reports out of it.

import type { Readable } from "node:stream";
import { REPORT_END, REPORT_START, type Report } from "./job.ts";

const REPORT = new RegExp(`${REPORT_START}(\\{[^${REPORT_START}${REPORT_END}]*\\})${REPORT_END}`);

export function relay(from: Readable, say: (line: string) => void, hear: (report: Report) => void): void {
  /** The last line, which has not ended. It may hold the start of a report. */
  let open = "";
  from.setEncoding("utf8").on("data", (chunk: string) => {
    const pieces = (open + chunk).split(REPORT);
    open = "";
    for (const [index, piece] of pieces.entries()) {
      const report = index % 2 === 1 ? parse(piece) : undefined;
      if (report) hear(report);
      else {
        const lines = (open + piece).split("\n");
        open = lines.pop() ?? "";
        for (const line of lines) say(line);
      }
    }
  });
  from.on("end", () => open && say(open));
}

function parse(json: string): Report | undefined {
  try {
    return JSON.parse(json);
  } catch {
    return undefined;
  }
}
