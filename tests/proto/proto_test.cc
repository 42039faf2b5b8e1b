#include "base/unix_socket.h"
#include "proto/connection.h"
#include "proto/job_directory.pb.h"
#include "proto/stored.h"
#include "tests/support/testing.h"

namespace gpurota::test {
namespace {

TEST(Framing, DoesNotDependOnHowTheBytesArrive) {
  proto::FrameReader reader;
  std::vector<std::string> payloads;
  for (const char byte : proto::frame("one") + proto::frame("") + proto::frame("three")) {
    reader.append({&byte, 1});
    while (const auto payload = must(reader.next())) payloads.push_back(*payload);
  }
  EXPECT_EQ(payloads, (std::vector<std::string>{"one", "", "three"}));
}

TEST(Framing, RefusesAnOversizedFrameBeforeItArrives) {
  proto::FrameReader reader(10);
  reader.append(proto::frame(std::string(11, 'x')).substr(0, 4));
  EXPECT_TRUE(contains(error_of(reader.next()), "over the limit of 10"));
}

TEST(Connection, CarriesAMessageLargerThanTheSocketsBuffer) {
  EventLoop loop;
  auto [near, far] = must(socket_pair());
  const std::string large(size_t{4} << 20, 'x');
  std::string received;
  const auto stop = [&](const Error& /*why*/) { loop.stop(); };
  const auto sender = proto::Connection::start(loop, std::move(near), {nullptr, stop});
  const auto receiver = proto::Connection::start(loop, std::move(far),
                                                 {[&](const std::string& payload) {
                                                    received = payload;
                                                    loop.stop();
                                                  },
                                                  stop});
  sender->send_frame(large);
  loop.run();
  EXPECT_TRUE(received == large);
}

TEST(Connection, DropsAPeerThatDoesNotRead) {
  EventLoop loop;
  auto [near, far] = must(socket_pair());
  std::string why;
  const auto sender = proto::Connection::start(loop, std::move(near), {nullptr, [&](const Error& error) {
                                                                         why = error.message;
                                                                         loop.stop();
                                                                       }});
  for (int i = 0; i < 6; ++i) sender->send_frame(std::string(proto::kMaxFrame, 'x'));
  loop.run();
  EXPECT_TRUE(contains(why, "does not read"));
}

TEST(Connection, DeliversNothingAfterAHandlerHasDroppedIt) {
  EventLoop loop;
  auto [near, far] = must(socket_pair());
  must(write_all(far.get(), proto::frame("one") + proto::frame("two")));
  int frames = 0;
  std::shared_ptr<proto::Connection> connection;
  const auto on_frame = [&](const std::string& /*payload*/) {
    ++frames;
    connection.reset();
    loop.stop();
  };
  connection = proto::Connection::start(loop, std::move(near), {on_frame, nullptr});
  loop.run();
  EXPECT_EQ(frames, 1);
}

TEST(Stored, RefusesALaterFormatAndAnEmptyFile) {
  const TempDirectory directory = scratch();
  const std::string path = directory.path() + "/life";
  proto::Life life;
  life.set_pid(7);
  must(proto::save_message(path, life));
  EXPECT_EQ(must(proto::load_message<proto::Life>(path)).pid(), 7);
  life.set_version(proto::kStoredVersion + 1);
  must(replace_file(path, life.SerializeAsString()));
  EXPECT_TRUE(contains(error_of(proto::load_message<proto::Life>(path)), "from a later release"));
  must(replace_file(path, ""));
  EXPECT_TRUE(contains(error_of(proto::load_message<proto::Life>(path)), "is damaged"));
}

}  // namespace
}  // namespace gpurota::test
