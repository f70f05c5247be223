// What the playground needs of the browser's host, to run a worker of its own. The package does not export this file.

export { Client } from "./connection.ts";
export { BrowserHost } from "./host.ts";
export { checkStorage, type Persistence, persistStorage } from "./persistence.ts";
export { type Picked, withPicked } from "./picked.ts";
export { type Context, serve } from "./service.ts";
export { PICKED } from "./store.ts";
export { checkSupport, type Support } from "./support.ts";
