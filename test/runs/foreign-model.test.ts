// A model's folder may be anyone's. Nothing in it is executed, and it names no file outside itself.

import { expect, test } from "vitest";
import { planOn } from "../../src/runs/plan.ts";
import { BASE, memoryHost, SPECK } from "./fixtures.ts";

/** Plans a run on the folder, and says which files were opened for it. */
async function planWith(files: Record<string, string>, opened: string[] = []) {
  const host = await memoryHost({ "m/config.json": JSON.stringify(SPECK), ...files });
  const open = host.store.open.bind(host.store);
  host.store.open = (path) => open(opened[opened.push(path) - 1]);
  return planOn(host, { ...BASE, model: "m" });
}

test("the code that auto_map names is never opened", async () => {
  const config = { ...SPECK, auto_map: { AutoModelForCausalLM: "modeling.Own" }, trust_remote_code: true };
  const opened: string[] = [];
  await planWith({ "m/config.json": JSON.stringify(config), "m/modeling.py": "", "m/modeling.js": "" }, opened);
  expect(new Set(opened)).toEqual(new Set(["m/config.json", "text.txt"]));
  const own = JSON.stringify({ ...config, model_type: "own" });
  await expect(planWith({ "m/config.json": own })).rejects.toThrow('"own" is not supported');
});

test.each(["pytorch_model.bin", "model.pt", "last.ckpt"])("the pickle %s is refused unread", async (name) => {
  const opened: string[] = [];
  await expect(planWith({ [`m/${name}`]: "x" }, opened)).rejects.toThrow("save_pretrained");
  expect(opened).not.toContain(`m/${name}`);
});

test.each(["../a", "/a", "b/../../a", "..\\a", "C:a", "\\\\host\\a", "a\0"])("a shard cannot be %j", async (stem) => {
  const index = JSON.stringify({ weight_map: { w: `${stem}.safetensors` } });
  await expect(planWith({ "m/model.safetensors.index.json": index })).rejects.toThrow("in the same folder");
});

test("a template that runs away on some rows stops the run, instead of costing its limit for each", async () => {
  const template = "{% for m in messages %}{{ m.content }}{{ range(m.content | int) | length }}{% endfor %}";
  const host = await memoryHost({ "chat.jinja": template });
  const trainData = ["1", "999999999"].map((question) => ({ question, answer: "b" }));
  const options = { ...BASE, task: "sft", seqLen: 64, trainData, chatTemplate: "chat.jinja" } as const;
  await expect(planOn(host, options)).rejects.toThrow("asks for a range of 999999999 numbers");
});
