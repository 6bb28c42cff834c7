"use strict";

require("./runner.cjs").step(require("./job.cjs").post);
