// Starts the console. docs/console.md says what it shows, and how its files fit together.

import { startDenials } from "./denials.js";
import { startDestinations } from "./destinations.js";
import { startDialogs } from "./dialogs.js";
import { startExplain } from "./explain.js";
import { startFeed } from "./feed.js";
import { startFilters } from "./filters.js";
import { startHeading } from "./heading.js";
import { startKeys } from "./keys.js";
import { startList } from "./list.js";
import { startNotifications } from "./notify.js";
import { startRules } from "./rules.js";
import { startStatus } from "./status.js";
import { startSync } from "./sync.js";
import { startTheme } from "./theme.js";
import { startTimeline } from "./timeline.js";
import { startWaiting } from "./waiting.js";

// The views are drawn in this order. The list reads the layout, so it comes before the large ones.
startTheme();
startStatus();
startFilters();
startList();
startWaiting();
startHeading();
startTimeline();
startDestinations();
startDenials();
startRules();
startFeed();

startExplain();
startDialogs();
startNotifications();
startKeys();
startSync();
