import assert from "node:assert";
import test from "node:test";
import { greet } from "greet";

test("a name is greeted", () => assert.equal(greet("reader"), "Hello, reader"));
