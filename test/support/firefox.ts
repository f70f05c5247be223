// Starts a headless Firefox whose WebGPU runs on lavapipe, and drives it over WebDriver. Playwright needs its own build
// of Firefox, or BiDi commands that this release lacks.

import { spawn } from "node:child_process";
import { once } from "node:events";
import { existsSync } from "node:fs";
import { join } from "node:path";
import { vi } from "vitest";
import { ROOT } from "../../scripts/commands.ts";
import { findManifests, onlyDriver, projectLavapipe } from "../../server-runner/devices/vulkan.ts";
import { HANG_MS } from "./tiers.ts";

const BIN = join(ROOT, ".cache/firefox/bin");

/** For `test.skipIf`. Never true in CI, where a missing browser must fail. */
export const skipFirefox: boolean = !existsSync(BIN) && !process.env.CI;

/** geckodriver turns off updates and telemetry. This is the rest of Firefox's own traffic. */
const OFFLINE = {
  "services.settings.server": "data:,#remote-settings-dummy/v1",
  "network.captive-portal-service.enabled": false,
  "network.connectivity-service.enabled": false,
  "dom.push.connection.enabled": false,
  "media.gmp-manager.updateEnabled": false,
  "browser.region.network.url": "",
  "browser.newtabpage.enabled": false,
};

/** `prefs` are the settings of about:config. */
export async function launchFirefox(prefs: Record<string, boolean>) {
  const env = {
    ...process.env,
    ...onlyDriver(findManifests("lavapipe")[0]),
    LD_LIBRARY_PATH: join(projectLavapipe(), "lib"),
    MOZ_DISABLE_NONLOCAL_CONNECTIONS: "1",
  };
  const ports = ["--port=0", "--websocket-port=0"];
  const driver = spawn(join(BIN, "geckodriver"), ports, { env, stdio: ["ignore", "pipe", "ignore"] });
  await once(driver, "spawn");
  const [greeting] = await once(driver.stdout, "data");
  let url = `http://${/Listening on (\S+)/.exec(greeting)?.[1]}/session`;

  /** A command of https://w3c.github.io/webdriver/#endpoints. */
  async function send<T>(method: string, path: string, body?: object): Promise<T> {
    const headers = { "content-type": "application/json" };
    const response = await fetch(url + path, { method, headers, body: JSON.stringify(body) });
    const { value } = await response.json();
    if (!response.ok) throw new Error(`${value.error}: ${value.message}`);
    return value;
  }

  const options = { binary: join(BIN, "FirefoxApp/firefox"), args: ["--headless"], prefs: { ...OFFLINE, ...prefs } };
  const capabilities = { alwaysMatch: { "moz:firefoxOptions": options } };
  try {
    url += `/${(await send<{ sessionId: string }>("POST", "", { capabilities })).sessionId}`;
  } catch (error) {
    driver.kill();
    throw error;
  }
  return {
    goto: (url: string) => send("POST", "/url", { url }),
    reload: () => send("POST", "/refresh", {}),
    text: () => send<string>("POST", "/execute/sync", { script: "return document.body.innerText", args: [] }),
    /** Waits for an enabled button of this name. */
    async click(name: string): Promise<void> {
      const value = `//button[normalize-space()="${name}" and not(@disabled) and not(@aria-disabled="true")]`;
      await vi.waitFor(async () => {
        const [id] = Object.values(await send<object>("POST", "/element", { using: "xpath", value }));
        await send("POST", `/element/${id}/click`, {});
      }, HANG_MS);
    },
    close: () => send<void>("DELETE", "").finally(() => driver.kill()),
  };
}
