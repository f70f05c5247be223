// The YAML parser and writer.

export { LineCounter, parseDocument, stringify } from "yaml";
