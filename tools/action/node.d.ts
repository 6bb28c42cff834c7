// The parts of Node.js that the action uses, for `tsc`. Debian has the full declarations only inside
// its own nodejs package, which conflicts with a Node.js from elsewhere.

declare const __dirname: string;
declare const process: {
  env: Record<string, string | undefined>;
  exitCode?: number;
  getuid(): number;
};

declare module "child_process" {
  function spawnSync(
    program: string, words: string[], options: { input: string; stdio: ("pipe" | number)[] }
  ): { status: number | null; signal: string | null; error?: Error };
}

declare module "crypto" {
  function randomUUID(): string;
}

declare module "fs" {
  const constants: { X_OK: number };
  function accessSync(path: string, mode: number): void;
  function appendFileSync(path: string, text: string): void;
  function existsSync(path: string): boolean;
  function statSync(path: string): { isFile(): boolean };
  function writeFileSync(descriptor: number, text: string): void;
}

declare module "os" {
  function cpus(): object[];
}

declare module "path" {
  function isAbsolute(path: string): boolean;
  function join(...parts: string[]): string;
  function resolve(...parts: string[]): string;
}
