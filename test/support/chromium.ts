// Starts a headless Chrome or Chromium with WebGPU on. Without a GPU it runs on its own SwiftShader.

import { type Browser, chromium } from "playwright-core";
import { findBrowser } from "../../server-runner/devices/browsers.ts";
import { HANG_MS } from "./tiers.ts";

const executablePath = findBrowser();

/** For `test.skipIf`. Never true in CI, where a missing browser must fail. */
export const skipChromium: boolean = !executablePath && !process.env.CI;

/** WebGPU needs a secure context: load pages from `http://localhost`, since `about:blank` has no `navigator.gpu`. */
export async function launchChromium(): Promise<Browser> {
  if (!executablePath) throw new Error("No browser was found. Install Chrome or Chromium, or name one in CHROME_PATH.");
  // A page that is allowed the microphone hears beeps, and never the room.
  const args = ["--enable-unsafe-webgpu", "--disable-quic", "--use-fake-device-for-media-stream"];
  const browser = await chromium.launch({ executablePath, args, timeout: HANG_MS });
  // `newPage` goes through this too.
  const newContext = browser.newContext.bind(browser);
  browser.newContext = async (options) => {
    const context = await newContext(options);
    context.setDefaultTimeout(HANG_MS);
    return context;
  };
  return browser;
}
