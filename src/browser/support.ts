// Whether this page can train, and if not, what its visitor can do about it.

import { openDevice } from "../gpu/device.ts";

export type Support =
  /** `software` is true when WebGPU runs on the CPU, which works, slowly. */
  | { supported: true; adapter: string; software: boolean }
  /** Both are sentences that a page can show as they are. */
  | { supported: false; reason: string; fix: string };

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
  if (!navigator.gpu) {
    return no("This browser has no WebGPU.", "Open this page in a current Chrome, Edge, Safari or Firefox.");
  }
  try {
    if (!(await navigator.gpu.requestAdapter({ powerPreference: "high-performance" }))) {
      return no(
        "This browser has WebGPU, but it found no GPU that it may use.",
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
