export const blobProcedures = {};
