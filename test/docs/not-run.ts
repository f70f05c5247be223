// The blocks and commands of the manual that commands.gpu.test.ts does not run, each with the reason.
// text.test.ts still checks their shell syntax, npm scripts and runner's flags.

import type { Snippet } from "./pages.ts";

export const NOT_RUN: [start: RegExp, reason: string][] = [
  [/^npm (ci|test)$/, "It is how these tests are started"],
  [/^npm start$/, "It does not end. start.test.ts runs it"],
  [/^npx vite build playground$/, "The tests of the playground run it, into a folder of their own"],
  [/^npm run bench|^npx runner bench$/, "It takes minutes. test/profiling/ runs the suite"],
  [/^npm run pack:server$|^tar -xf shadergrad-server|^shadergrad-server\/check$/, "It downloads, and takes minutes"],
  [/^(ssh|scp) /, "It needs another machine"],
  [/^tensorboard /, "It is a server. test/parity/tensorboard.test.ts reads the files"],
  [/^(llama-cli|ollama) /, "It waits for a user, or calls a server. test/parity/gguf.test.ts runs llama.cpp"],
  [/^hf upload /, "It needs an account on the Hub"],
  [/optimum-onnx|tuned-onnx|@huggingface\/transformers/, "It needs optimum-onnx and transformers.js"],
  [/^FROM node/, "It needs Docker"],
  [/^<iframe /, "It names another site. The tests of the playground open such addresses"],
];

export const isRun = ({ text }: Snippet): boolean => !NOT_RUN.some(([start]) => start.test(text));
