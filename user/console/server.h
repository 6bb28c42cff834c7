/* The console's HTTP server, which runs in a jail. */
#pragma once

#define CONSOLE_PROCESS_NAME "postern-console"

__attribute__((noreturn)) void console_server_main(void);
