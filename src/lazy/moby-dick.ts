// The built-in training text, which scripts/demo-text.ts writes.

export { mobyDick } from "../generated/moby-dick.ts";
