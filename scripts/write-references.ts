// `npm run docs`: writes the references of flags, API and limits again. A test fails while they are stale.

import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { ROOT } from "./commands.ts";
import { REFERENCES, referenceText } from "./references/pages.ts";

for (const path of Object.keys(REFERENCES)) writeFileSync(join(ROOT, path), referenceText(path));
