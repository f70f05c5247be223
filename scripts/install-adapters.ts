// Gets what the tests need on a machine with no GPU: a browser, which brings SwiftShader, and lavapipe.
// A failure here is only reported. The tests that need the missing piece then skip, or in CI fail.

import { existsSync, rmSync } from "node:fs";
import { join } from "node:path";
import { findBrowser } from "../server-runner/devices/browsers.ts";
import { projectLavapipe } from "../server-runner/devices/vulkan.ts";
import { createCondaEnvironment, isInstalled, scriptOf, succeeds } from "./commands.ts";

function installBrowser(): void {
  if (findBrowser()) return;
  if (process.getuid?.() === 0 && isInstalled("apt-get")) {
    console.error("Installing Chromium with apt-get");
    process.env.DEBIAN_FRONTEND = "noninteractive";
    succeeds("apt-get", ["update", "-qq"]);
    succeeds("apt-get", ["install", "-y", "-qq", "--no-install-recommends", "chromium"]);
    if (findBrowser()) return;
  }
  console.error("Installing Chromium with Playwright");
  succeeds(process.execPath, [scriptOf("playwright-core"), "install", "--no-shell", "chromium"]);
  if (!findBrowser()) console.error("No browser starts. Install Chrome or Chromium, or name one in CHROME_PATH.");
}

function installLavapipe(): void {
  const prefix = projectLavapipe();
  if (process.platform !== "linux" || existsSync(join(prefix, "lib/libvulkan_lvp.so"))) return;
  rmSync(prefix, { recursive: true, force: true });
  if (!createCondaEnvironment(prefix, ["mesa-lavapipe=26", "libvulkan-loader"])) {
    rmSync(prefix, { recursive: true, force: true });
  }
}

installBrowser();
installLavapipe();
