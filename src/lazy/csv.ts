// Papa Parse, which splits CSV into cells.

export { default as Papa } from "papaparse";
