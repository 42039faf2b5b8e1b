"""usage: run_ptx.py BURN_PTX STEPS BYTES SEED

Prints the digest that gpurota-burn's PTX computes, by interpreting it. It knows only the instructions that
the file uses, and fails on any other.
"""

import itertools
import operator
import re
import sys

BASE = 1 << 40
ARITHMETIC = {
    "mov": lambda a: a,
    "ld.param": lambda a: a,
    "cvt.u64": lambda a: a,
    "cvta.to.global": lambda a: a,
    "add": operator.add,
    "mul.lo": operator.mul,
    "mul.wide": operator.mul,
    "mad.lo": lambda a, b, c: a * b + c,
    "rem": operator.mod,
    "min": min,
    "shr": operator.rshift,
    "xor": operator.xor,
    "setp.eq": operator.eq,
    "setp.ne": operator.ne,
    "setp.lt": operator.lt,
    "setp.ge": operator.ge,
}


class Function:
    def __init__(self, returned, parameters, body):
        self.returned = re.findall(r"%\w+", returned)
        self.parameters = [words.split()[-1] for words in parameters.split(",") if words]
        self.labels, self.code = {}, []
        for statement in body.split(";")[:-1]:
            label, guard, opcode, operands = re.fullmatch(
                r"\s*(?:(\w+):)?\s*(?:@(\S+))?\s*(\S+)(.*)", statement, re.DOTALL
            ).groups()
            self.labels[label] = len(self.code)
            self.code.append((guard, re.sub(r"\.[ub](32|64)$", "", opcode), re.findall(r"[%\w.]+", operands)))


class Machine:
    def __init__(self, ptx, size):
        pattern = r"\.(?:func \((.*?)\)|entry) (\w+)\((.*?)\)\s*\{(.*?)\}"
        found = re.findall(pattern, re.sub(r"//.*", "", ptx), re.DOTALL)
        self.functions = {name: Function(returned, *rest) for returned, name, *rest in found}
        self.memory = dict.fromkeys(range(BASE, BASE + size, 8), 0xBAD)
        self.timer = itertools.count()

    def access(self, kind, operands, registers):
        target = operands.pop(0 if kind == "ld.global" else -1)
        address = registers[operands[0]] + sum(map(int, operands[1:]))
        before = self.memory[address]
        if kind == "ld.global":
            registers[target] = before
        else:
            self.memory[address] = (registers[target] + (before if kind == "red.global.add" else 0)) % 2**64

    def run(self, name, arguments, special):
        """One thread's way through a function. It yields at each barrier."""
        function = self.functions[name]
        registers = special | dict(zip(function.parameters, arguments, strict=True))
        at = 0
        while True:
            guard, opcode, operands = function.code[at]
            at += 1
            if opcode == ".reg" or (guard and not registers[guard]):
                continue
            if opcode == "ret":
                return [registers[name] for name in function.returned]
            if opcode == "bra":
                at = function.labels[operands[0]]
            elif opcode == "bar.sync":
                yield
            elif opcode == "call":
                values = [registers[name] for name in operands[2:]]
                (registers[operands[0]],) = yield from self.run(operands[1], values, special)
            elif opcode in ("ld.global", "st.global", "red.global.add"):
                self.access(opcode, list(operands), registers)
            else:
                registers["%globaltimer"] = next(self.timer)
                values = [int(word, 0) if word[0].isdigit() else registers[word] for word in operands[1:]]
                registers[operands[0]] = ARITHMETIC[opcode](*values) % 2**64

    def launch(self, name, blocks, threads, *arguments):
        for block in range(blocks):
            shape = {"%nctaid.x": blocks, "%ctaid.x": block, "%ntid.x": threads}
            running = [self.run(name, arguments, shape | {"%tid.x": thread}) for thread in range(threads)]
            while running:
                running = [thread for thread in running if next(thread, "ended") != "ended"]


def main(path, steps, size, seed):
    with open(path) as file:
        machine = Machine(file.read(), size)
    words = size // 8 - 2
    machine.launch("gpurota_burn_init", 3, 32, BASE, words, seed)
    for _ in range(steps):
        machine.launch("gpurota_burn_step", 1, 256, BASE, words, 5000)
    machine.launch("gpurota_burn_digest", 3, 32, BASE, words)
    print(f"digest {machine.memory[BASE + 8]:016x}")


if __name__ == "__main__":
    main(sys.argv[1], *map(int, sys.argv[2:]))
