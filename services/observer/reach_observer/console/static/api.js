// Requests to the observer. The key kept here is half of the session; the other half is a cookie, hidden from scripts.

const KEY = "reach-console-key";

/** Gets an "ended" event when the observer no longer takes the session. */
export const session = new EventTarget();

export const hasSession = () => localStorage.getItem(KEY) !== null;
export const get = (path, query = {}) => request("GET", `${path}?${new URLSearchParams(query)}`);
export const post = (path, body = {}) => request("POST", path, body);

export async function signIn(token) {
  localStorage.setItem(KEY, (await post("session", { token })).key);
}

/** Whether copies of the session have ended too. In this browser it ends anyway: the cookie needs the key. */
export function signOut() {
  const signOutRequest = request("DELETE", "session");
  localStorage.removeItem(KEY);
  return signOutRequest.then(
    () => true,
    () => false,
  );
}

async function request(method, path, body) {
  const key = localStorage.getItem(KEY) ?? "";
  let response, answer;
  try {
    response = await fetch(`api/${path}`, {
      method,
      headers: { "Reach-Console-Key": key, "Content-Type": "application/json" },
      body: JSON.stringify(body),
      signal: method === "GET" ? AbortSignal.timeout(20_000) : null,
    });
    answer = await response.json();
  } catch {
    const message = response ? `the observer answered with status ${response.status}` : "the observer does not answer";
    throw { code: "UNAVAILABLE", message };
  }
  if (response.ok) return answer;
  const isSigningIn = method === "POST" && path === "session";
  if (response.status === 401 && !isSigningIn && key === (localStorage.getItem(KEY) ?? "")) {
    session.dispatchEvent(new CustomEvent("ended", { detail: answer.error.message }));
  }
  throw answer.error;
}
