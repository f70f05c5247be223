// `npm run bench -- drivers`: what real GPUs' compilers make of the kernels, and what the planner makes of large jobs.
// All of it is counted. Nothing is executed or timed.

import { BenchError } from "../figures.ts";
import { capabilitiesOf, type Host } from "./compile.ts";
import { kernelTable, measure, otherRows, productRows } from "./kernels.ts";
import { canInstallDrivers, DRIVERS, type Driver, hasDrivers, installDrivers } from "./mesa.ts";
import { workloadTable } from "./workloads.ts";

export interface DriverOptions {
  only: Driver[];
  hosts: Host[];
  /** Only the kernels whose names contain this text. */
  kernels?: string;
}

export async function reportDrivers({ only: drivers, hosts, kernels }: DriverOptions): Promise<void> {
  if (!hasDrivers() && !canInstallDrivers())
    throw new BenchError("The drivers are Debian's, and need Debian 12 or later on x64.");
  installDrivers();
  for (const [index, driver] of drivers.entries()) {
    const capabilities = await capabilitiesOf(driver);
    if (index === 0 && kernels === undefined) {
      console.log(`\nPlans for ${DRIVERS[driver].gpu}\n\n${await workloadTable(capabilities)}`);
    }
    const all = [...productRows(capabilities), ...(await otherRows(capabilities))];
    const rows = all.filter(({ name }) => name.includes(kernels ?? ""));
    if (rows.length === 0) throw new BenchError(`No kernel on the ${driver} driver has "${kernels}" in its name.`);
    console.error(`\nCompiling ${rows.length} kernels for ${DRIVERS[driver].gpu}`);
    console.log(`\n${DRIVERS[driver].gpu}\n\n${kernelTable(await measure(driver, rows, hosts))}`);
  }
  console.log("\nThese are the counts of Mesa's compilers. No GPU ran anything.");
}
