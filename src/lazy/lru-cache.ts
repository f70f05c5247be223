// A least-recently-used cache with a limit on its size.

export { LRUCache } from "lru-cache";
