// Gets Mesa's drivers for real GPUs, whose compilers the tests use. Without them those tests skip, or in CI fail.

import { canInstallDrivers, installDrivers } from "../bench/drivers/mesa.ts";

if (canInstallDrivers()) installDrivers();
else console.error("The tests on real GPUs' compilers will be skipped. They need Debian 12 or later on x64.");
