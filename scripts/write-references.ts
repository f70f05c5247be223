// `npm run docs`: writes the flag and API references again. A test fails while they are stale.

import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { ROOT } from "./commands.ts";
import { REFERENCES } from "./references/pages.ts";

for (const [path, text] of REFERENCES) writeFileSync(join(ROOT, path), text());
