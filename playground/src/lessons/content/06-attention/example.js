import { heatmap } from "lesson";
import { openDevice, tensor } from "shadergrad";

// The three numbers mean: an animal, food, an action.
const sentence = [
  { word: "the", key: [0, 0, 0], query: [1, 0, 0] },
  { word: "cat", key: [1, 0, 0], query: [0, 0, 1] },
  { word: "ate", key: [0, 0, 1], query: [1, 1, 0] },
  { word: "fish", key: [0.4, 1, 0], query: [0, 0, 1] },
  { word: "and", key: [0, 0, 0], query: [0, 0, 0] },
  { word: "it", key: [0, 0, 0], query: [1, 0, 0] },
  { word: "slept", key: [0, 0, 0.6], query: [1, 0, 0] },
];
const sharpness = 3;

const device = await openDevice();
const column = (name) => sentence.flatMap((token) => token[name]);
const q = tensor(device, column("query"), [sentence.length, 3]);
const k = tensor(device, column("key"), [sentence.length, 3]);
const weights = q.matmul(k.transpose()).mul(sharpness).softmax();

heatmap("Where each row's word looks", await weights.read(), column("word"));
