// A rendering server imports a page's modules, and with them "shadergrad/browser".

import { expect, test } from "vitest";
import * as browser from "../../src/browser/index.ts";

test("on a server, its calls point to shadergrad/node", async () => {
  const hint = expect.stringContaining("shadergrad/node");
  expect(await browser.checkSupport()).toMatchObject({ supported: false, fix: hint });
  await expect(browser.train().next()).rejects.toThrow("shadergrad/node");
  await expect(browser.loadModel({ model: "run" })).rejects.toThrow("shadergrad/node");
});
