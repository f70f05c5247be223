// Passes on what the ranks print, in whole lines so that they do not mix, and takes their reports out of it.

import type { Readable } from "node:stream";
import { ERASE_LINE, showStatus } from "../terminal.ts";
import { REPORT_END, REPORT_START, type Report } from "./job.ts";

export interface Listener {
  hear(report: Report): void;
  /** Once a job is being killed, all that still comes is complaints about that. */
  muted(): boolean;
}

const REPORT = new RegExp(`${REPORT_START}(\\{[^${REPORT_START}${REPORT_END}]*\\})${REPORT_END}`);

export function relay(from: Readable, say: (lines: string) => void, listener: Listener): void {
  /** The last line, which has not ended. It may be a status line, or the start of a report. */
  let open = "";
  const pass = (text: string): void => {
    const lines = (open + text).split("\n");
    const hasStatus = lines.some((line) => line.includes(ERASE_LINE));
    open = lines.pop() ?? "";
    open = open.slice(Math.max(0, open.lastIndexOf(ERASE_LINE)));
    if (listener.muted()) return;
    if (lines.length > 0) say(lines.map((line) => line.split(ERASE_LINE).at(-1)).join("\n"));
    if (!hasStatus) return;
    // After a line of text the rank draws its status again, with no erasing before it.
    if (!open.startsWith(ERASE_LINE)) open = ERASE_LINE + open;
    showStatus(open.slice(ERASE_LINE.length).split(REPORT_START)[0]);
  };

  from.setEncoding("utf8").on("data", (chunk: string) => {
    const pieces = (open + chunk).split(REPORT);
    open = "";
    for (const [index, piece] of pieces.entries()) {
      const report = index % 2 === 1 ? parse(piece) : undefined;
      if (report) listener.hear(report);
      else pass(piece);
    }
  });
  from.on("end", () => {
    if (open.startsWith(ERASE_LINE)) showStatus("");
    else if (open && !listener.muted()) say(open);
  });
}

function parse(json: string): Report | undefined {
  try {
    return JSON.parse(json);
  } catch {
    return undefined;
  }
}
