import { expect, test } from "vitest";
import { printable } from "../../server-runner/cli/terminal.ts";
import { progressBar } from "../../server-runner/reporters/run-report.ts";

const metrics = { loss: 2.5, tokens_per_second: 12345.6 };
const logged = { type: "step", step: 100, metrics, secondsLeft: 500 } as const;

test("the bar shows the step, loss and speed, and counts the time down between logged steps", () => {
  expect(progressBar(300, 600, logged, 65)).toBe("█████░░░░░ 300/600  loss 2.5000  12,346 tokens/s  5m 00s left");
  expect(progressBar(300, 600, logged, 25)).toBe("300/600  loss 2.5000");
});

test("the bar fits every width", () => {
  for (let width = 0; width < 200; width++) {
    expect(progressBar(600, 600, logged, width).length).toBeLessThanOrEqual(width);
    expect(progressBar(0, 1e9, undefined, width).length).toBeLessThanOrEqual(width);
  }
});

test("control characters are spelled out, and other text is kept", () => {
  expect(printable("é\t🐋\n\x1b[2J\r\x07\x9b\0")).toBe("é\t🐋\n\\x1b[2J\\x0d\\x07\\x9b\\x00");
});
