// The tree of accounts, which the API gives as a list.

/** The accounts that take jobs. @param {Account[]} accounts */
export function leavesOf(accounts) {
  const parents = new Set(accounts.map(({ account }) => account.split("/").slice(0, -1).join("/")));
  return accounts.filter(({ account }) => !parents.has(account));
}
