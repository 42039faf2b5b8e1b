import java.nio.file.Files;
import java.nio.file.Path;
import java.nio.file.StandardOpenOption;
import java.util.concurrent.CountDownLatch;

/** Uses what a preloaded library can break in a JVM: its signal handlers, its stack guards and its children. */
public class Signals {
  static int deeper(int depth) {
    return deeper(depth + 1) + 1;
  }

  public static void main(String[] arguments) throws Exception {
    boolean shim = Files.readString(Path.of("/proc/self/maps")).contains("libgpurota");
    Files.writeString(
        Path.of("has-shim"), shim ? "yes\n" : "no\n", StandardOpenOption.CREATE, StandardOpenOption.APPEND);
    Runtime.getRuntime().addShutdownHook(new Thread(() -> System.out.println("hook")));

    // The JVM finds both of these by SIGSEGV.
    int caught = 0;
    for (int[] nothing : new int[1000][]) {
      try {
        caught += nothing.length;
      } catch (NullPointerException expected) {
        ++caught;
      }
    }
    System.out.println("null pointers " + caught);
    try {
      deeper(0);
    } catch (StackOverflowError expected) {
      System.out.println("stack overflow");
    }

    // By reflection, since the compiler warns of any mention of these classes.
    CountDownLatch signalled = new CountDownLatch(1);
    Class<?> signal = Class.forName("sun.misc.Signal");
    Class<?> handler = Class.forName("sun.misc.SignalHandler");
    Object onSignal = java.lang.reflect.Proxy.newProxyInstance(
        handler.getClassLoader(), new Class<?>[] {handler}, (self, method, values) -> {
          signalled.countDown();
          return null;
        });
    signal.getMethod("handle", signal, handler)
        .invoke(null, signal.getConstructor(String.class).newInstance("USR1"), onSignal);
    int code = new ProcessBuilder("sh", "-c", "kill -USR1 $PPID; exit 3").start().waitFor();
    signalled.await();
    System.out.println("SIGUSR1");
    System.out.println("child " + code);
  }
}
