// Reads texts of token ids, one a line, and writes llama.cpp's logits for every position.
#include <fstream>
#include <iostream>
#include <iterator>
#include <sstream>
#include <string>
#include <vector>

#include "llama.h"

int main(int, char** arguments) {
  llama_backend_init();
  llama_model* model = llama_model_load_from_file(arguments[1], llama_model_default_params());
  if (!model) return 1;
  const size_t row_bytes = llama_vocab_n_tokens(llama_model_get_vocab(model)) * sizeof(float);
  std::ofstream out(arguments[2], std::ios::binary);
  for (std::string line; std::getline(std::cin, line);) {
    std::istringstream words(line);
    std::vector<llama_token> tokens(std::istream_iterator<llama_token>(words), {});
    llama_context_params settings = llama_context_default_params();
    settings.n_ctx = settings.n_batch = tokens.size();
    settings.n_threads = settings.n_threads_batch = 1;
    llama_context* context = llama_init_from_model(model, settings);
    std::vector<int8_t> wanted(tokens.size(), 1);
    llama_batch batch = llama_batch_get_one(tokens.data(), tokens.size());
    batch.logits = wanted.data();
    if (llama_decode(context, batch)) return 1;
    out.write(reinterpret_cast<char*>(llama_get_logits(context)), tokens.size() * row_bytes);
    llama_free(context);
  }
}
