import { expect, onTestFinished, test, vi } from "vitest";
import { renumber } from "../../playground/src/lessons/page/renumber.ts";

test("stored edits and passes follow a lesson to its new number, and nothing else moves", () => {
  const others = {
    "shadergrad.lessons.01-tensors/example": "unmoved",
    "shadergrad.lessons.05-unknown/passed": "yes",
    "another.09-dpo/passed": "yes",
  };
  const stored: Record<string, string> = {
    ...others,
    "shadergrad.lessons.09-dpo/exercise": "my loss",
    "shadergrad.lessons.10-eight-gpus/passed": "yes",
  };
  Object.setPrototypeOf(stored, {
    setItem: (key: string, value: string) => Reflect.set(stored, key, value),
    removeItem: (key: string) => Reflect.deleteProperty(stored, key),
  });
  vi.stubGlobal("localStorage", stored);
  onTestFinished(() => void vi.unstubAllGlobals());

  renumber(["01-tensors", "10-dpo", "12-eight-gpus"].map((folder) => ({ folder, slug: folder.slice(3) })));
  expect({ ...stored }).toEqual({
    ...others,
    "shadergrad.lessons.10-dpo/exercise": "my loss",
    "shadergrad.lessons.12-eight-gpus/passed": "yes",
  });
});
