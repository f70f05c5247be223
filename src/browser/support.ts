// Whether this page can train, and if not, what its visitor can do about it.

import { openDevice } from "../gpu/device.ts";

export type Support =
  /** `software` is true when WebGPU runs on the CPU, which works, slowly. */
  | { supported: true; adapter: string; software: boolean }
  /** Both are sentences that a page can show as they are. */
  | { supported: false; reason: string; fix: string };

const turnOn = (setting: string): string => `Or turn on ${setting} in about:config, and restart Firefox.`;

/** Opens a device as a run would, and frees it again. It never rejects, and starts no worker. */
export async function checkSupport(): Promise<Support> {
  const no = (reason: string, fix: string): Support => ({ supported: false, reason, fix });
  if (typeof Worker === "undefined") return no("This is not a browser.", 'On a server, import "shadergrad/node".');
  if (!isSecureContext) {
    return no(
      "Browsers keep WebGPU from pages that come over plain HTTP.",
      "Open this page over https, or on localhost.",
    );
  }
  const isFirefox = navigator.userAgent.includes("Firefox");
  if (!navigator.gpu) {
    return no(
      "This browser has no WebGPU.",
      isFirefox
        ? `Use Chrome, or a current Firefox on Windows or Apple silicon. ${turnOn("dom.webgpu.enabled")}`
        : "Open this page in a current Chrome, Edge or Safari.",
    );
  }
  try {
    if (!(await navigator.gpu.requestAdapter({ powerPreference: "high-performance" }))) {
      const reason = "This browser has WebGPU, but it found no GPU that it may use.";
      if (isFirefox) return no(reason, `Update the graphics driver. ${turnOn("gfx.webgpu.ignore-blocklist")}`);
      return no(
        reason,
        /Linux(?!.*Android)/.test(navigator.userAgent)
          ? "On Linux, start Chrome with --enable-unsafe-webgpu --enable-features=Vulkan."
          : "Switch on graphics acceleration in the browser's settings, and update the graphics driver.",
      );
    }
    const device = await openDevice();
    device.destroy();
    return { supported: true, adapter: device.name, software: device.capabilities.software };
  } catch (error) {
    return no(`WebGPU did not start (${String(error)}).`, "Restart the browser, and update the graphics driver.");
  }
}
