import { expect, test } from "vitest";
import { unaskedAmong } from "../../playground/src/shell/unasked.ts";

test("a Hub model is allowed at any revision, and a URL only as it is", () => {
  const remote = ["a/base@refs/pr/1", "a/other", "https://me@one.invalid/m", "https://me@two.invalid/m"];
  expect(unaskedAmong(remote, ["a/base@main", remote[2]])).toEqual([remote[1], remote[3]]);
});
