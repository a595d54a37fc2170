// Drives the system's own Firefox by WebDriver BiDi. Playwright needs a build of its own.

import { spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync } from "node:fs";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { test as base, expect } from "@playwright/test";
import { WebSocket } from "ws";
import { LAB } from "./browser.js";

/** @param {import("node:stream").Readable} stderr */
async function addressIn(stderr) {
  for await (const line of createInterface(stderr)) {
    const address = /BiDi listening on (ws:\S+)/.exec(line)?.[1];
    if (address) return `${address}/session`;
  }
  throw new Error("Firefox did not start");
}

/** @param {string} address @param {string[]} faults Receives the errors that pages log. */
async function connect(address, faults) {
  const socket = new WebSocket(address);
  await once(socket, "open");
  socket.on("message", (data) => {
    const message = JSON.parse(`${data}`);
    if (message.params?.level === "error") faults.push(message.params.text);
    socket.emit(`answer ${message.id}`, message);
  });
  let id = 0;
  /** @param {string} method @param {object} params */
  const send = async (method, params) => {
    socket.send(JSON.stringify({ id: ++id, method, params }));
    const [{ error, message, result }] = await once(socket, `answer ${id}`);
    if (error) throw new Error(`${method}: ${message}`);
    return result;
  };
  await send("session.new", { capabilities: {} });
  await send("session.subscribe", { events: ["log.entryAdded"] });
  const { context } = await send("browsingContext.create", { type: "tab" });
  await send("browsingContext.setViewport", { context, viewport: { width: 1200, height: 800 } });
  const perform = (/** @type {string} */ type, /** @type {object[]} */ actions) =>
    send("input.performActions", { context, actions: [{ type, id: type, actions }] });

  return {
    open: (/** @type {string} */ url) =>
      send("browsingContext.navigate", { context, url, wait: "complete" }),
    reload: () => send("browsingContext.reload", { context, wait: "complete" }),
    /** @param {string} expression Of a string or a number. */
    async evaluate(expression) {
      const params = { expression, target: { context }, awaitPromise: true };
      return (await send("script.evaluate", params)).result?.value;
    },
    /** @param {string} keys Characters, or WebDriver's codes for other keys. */
    type: (keys) =>
      perform(
        "key",
        [...keys].flatMap((value) => ["keyDown", "keyUp"].map((type) => ({ type, value }))),
      ),
    /** @param {number} x @param {number} y */
    doubleClick(x, y) {
      const click = ["pointerDown", "pointerUp"].map((type) => ({ type, button: 0 }));
      return perform("pointer", [{ type: "pointerMove", x, y }, ...click, ...click]);
    },
  };
}

/** @typedef {Awaited<ReturnType<typeof connect>>} Firefox */

/** A test also fails if its page logs an error. */
export const test = base.extend(
  /** @type {import("@playwright/test").Fixtures<{ firefox: Firefox }>} */ ({
    // biome-ignore lint/correctness/noEmptyPattern: Playwright reads the pattern
    firefox: async ({}, use) => {
      const profile = mkdtempSync(join(LAB, "firefox-"));
      const options = [
        "--headless",
        "--no-remote",
        "--remote-debugging-port",
        "0",
        "--profile",
        profile,
      ];
      const child = spawn("firefox-esr", options, { stdio: ["ignore", "ignore", "pipe"] });
      const ended = once(child, "exit");
      /** @type {string[]} */
      const faults = [];
      try {
        const address = await addressIn(child.stderr);
        child.stderr.resume();
        await use(await connect(address, faults));
      } finally {
        child.kill();
        await ended;
      }
      expect(faults).toEqual([]);
    },
  }),
);
