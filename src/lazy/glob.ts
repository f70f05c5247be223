// picomatch, which tests a path against a glob.

export { default as picomatch } from "picomatch/posix.js";
