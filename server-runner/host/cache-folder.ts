import { homedir } from "node:os";
import { join, resolve } from "node:path";

/** The user's folder for what can be fetched or made again. It may not exist yet. */
export function cacheFolder(): string {
  return resolve(process.env.XDG_CACHE_HOME || join(homedir(), ".cache"), "shadergrad");
}
