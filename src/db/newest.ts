export { newestPage } from "./paging.js";
