import type { Store } from "../../../src/internal.ts";

export const STARTER = "models/starter";

export async function installStarter(_store: Store): Promise<void> {}
