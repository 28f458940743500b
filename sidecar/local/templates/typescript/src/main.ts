import { pricer } from "./pricer.js";
import { serve } from "./streamlet/server.js";

await serve(pricer);
// An open connection of the handler's would otherwise keep the process alive.
process.exit();
