import { expect, test } from "vitest";
import { type Device, InputError, loadWeights, nn, saveWeights } from "../../src/index.ts";
import { openSafetensors } from "../../src/io/safetensors.ts";
import { blobSource } from "../../src/io/store.ts";
import { fromPretrainedOn } from "../../src/pretrained.ts";
import { hostWithBase } from "../inference/pretrained-fixture.ts";
import { freshDevice, fullDevice } from "../support/devices.ts";
import { noise } from "../support/reference.ts";

function modelOn(device: Device, seed: number, outputs = 2) {
  const embedding = new nn.Embedding(device, 5, 3, { seed });
  const layers = [new nn.Linear(device, 3, outputs, { seed })];
  return Object.assign(new nn.Module(), { embedding, layers, tied: embedding.weight });
}

const valuesOf = (model: nn.Module) => Promise.all(model.parameters().map((weight) => weight.read()));

test("saved weights have PyTorch's names, and load from a Blob or from bytes", async () => {
  const model = modelOn(await fullDevice(), 1);
  const file = await saveWeights(model);
  const { tensors } = await openSafetensors(blobSource("saved", file));
  expect([...tensors.keys()].sort()).toEqual(["embedding.weight", "layers.0.bias", "layers.0.weight"]);

  const bytes = await file.arrayBuffer();
  for (const form of [file, bytes, Uint8Array.of(0, ...new Uint8Array(bytes)).subarray(1)]) {
    const copy = modelOn(await fullDevice(), 2);
    await loadWeights(copy, form);
    expect(await valuesOf(copy)).toEqual(await valuesOf(model));
  }
});

test("a file that does not fit is refused, and changes no weight", async () => {
  const device = await fullDevice();
  const model = modelOn(device, 1);
  const before = await valuesOf(model);
  const [wider, whole] = [await saveWeights(modelOn(device, 2, 4)), await saveWeights(modelOn(device, 2))];
  await expect(loadWeights(model, new File([wider], "wide.safetensors"))).rejects.toThrow(
    'wide.safetensors: "layers.0.weight" is [4,3], but the model says [2,3].',
  );
  for (const file of [whole.slice(0, -4), new Blob(["<html>Not found</html>"]), new Blob([])])
    await expect(loadWeights(model, file)).rejects.toThrow(InputError);
  expect(await valuesOf(model)).toEqual(before);
});

test("a parameter that has no name is not left out in silence", async () => {
  const layer = new nn.Linear(await fullDevice(), 3, 2);
  const model = Object.assign(new nn.Module(), { parameters: () => layer.parameters() });
  await expect(saveWeights(model)).rejects.toThrow("Tensor([2, 3], f32) is in none of the model's properties");
});

test("a pretrained model with an adapter comes back the same, and a quantized one is refused", async () => {
  const [host, device] = [await hostWithBase(), await fullDevice()];
  const load = (quantize?: "int8") => fromPretrainedOn(host, device, "base", { loraR: 2, quantize });
  const [model, copy] = [await load(), await load()];
  for (const [seed, weight] of model.parameters().entries()) await weight.write(noise(weight.size, seed));
  await loadWeights(copy, await saveWeights(model));
  expect(await valuesOf(copy)).toEqual(await valuesOf(model));
  await expect(saveWeights(await load("int8"))).rejects.toThrow("is quantized, so it would not load back exactly");
});

test("a table that is too large for one buffer has no `weight`", async () => {
  const embedding = new nn.Embedding(await freshDevice({ bindingBytes: 1024 }), 100, 4);
  expect(() => embedding.weight).toThrow("too large to be one tensor");
});
