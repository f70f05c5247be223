// hyparquet, which reads Parquet. Its inner modules may change in any release, so package.json pins one version.

export { parquetMetadataAsync, parquetSchema } from "hyparquet";
export { decompressPage } from "hyparquet/src/datapage.js";
export { parquetPlan } from "hyparquet/src/plan.js";
export { assembleAsync, asyncGroupToRows, readRowGroup } from "hyparquet/src/rowgroup.js";
export { deserializeTCompactProtocol } from "hyparquet/src/thrift.js";
