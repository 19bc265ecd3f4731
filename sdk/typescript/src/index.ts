export { Weir, Weir as BoilingData } from "./client.js";
export { WeirError } from "./error.js";
export { EEngineTypes, EMessageTypes, isDataResponse } from "./types.js";
export type * from "./types.js";
